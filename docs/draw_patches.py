"""Draw the README's picture from simulated records: `uv run python docs/draw_patches.py`."""

from pathlib import Path

import geolabel
import numpy as np
import polars as pl
from geolabel.earth import metres_per_degree
from geolabel.support.html import COLOURS
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

SPECIES = dict(zip(["ash", "beech", "hazel", "holly", "oak"], COLOURS, strict=False))

rng = np.random.default_rng(3)
centres = np.array([[420, 1000], [1230, 420], [1400, 1260]])
metres = np.vstack([centres, centres[[0] * 7 + [1] * 4 + [2]] + rng.uniform(-270, 270, (12, 2))])
lon, lat = ([8, 47] + metres / np.ravel(metres_per_degree(np.array([47.0])))).T
names = rng.choice(list(SPECIES), len(metres))
records = pl.DataFrame({"survey_id": range(len(metres)), "lon": lon, "lat": lat, "species": names})
patches = geolabel.aggregate(records, strategy="strict").table

figure = Figure(figsize=(9, 4), layout="constrained")
before, after = figure.subplots(
    1, 2, subplot_kw={"aspect": 1, "xlim": (0, 1850), "ylim": (20, 1740), "xticks": [], "yticks": []}
)
before.set_title(f"{records.height} records, one species each", loc="left")
after.set_title(f"{patches.height} patches of 640 m, each with a list", loc="left")
for axes in before, after:
    axes.set_facecolor("#f5f5f2")
    axes.spines[:].set_visible(False)
    for name, colour in SPECIES.items():
        axes.scatter(*metres[names == name].T, s=70, color=colour, label=name, zorder=2)
for row, species in patches.select("survey_id", "species").rows():
    after.add_patch(Rectangle(metres[row] - 320, 640, 640, facecolor="white", edgecolor="#333333"))
    after.scatter(*metres[row], s=220, facecolor="none", edgecolor="#333333", zorder=3)
    after.text(*metres[row] + [-320, 345], ", ".join(species), fontsize=9.5)
after.text(40, 70, "a ring marks the primary", fontsize=8.5, color="#555555")
before.legend(frameon=False, loc="lower left")
figure.savefig(Path(__file__).with_name("patches.png"), dpi=110, metadata={"Software": None})
