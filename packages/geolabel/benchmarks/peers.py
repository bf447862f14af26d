"""The usual ways to do the same jobs: `python peers.py NAME INPUT... OUTPUT`.

Each reads and writes Parquet, uses every core where its library can, and imports only what it needs.
"""

import itertools
import sys

import numpy as np

A, E2 = 6378137.0, 0.00669437999014132
HALF_X = f"degrees(320.000001 * sqrt(1 - {E2} * pow(sin(radians(lat)), 2)) / {A} / cos(radians(lat)))"
HALF_Y = f"degrees(320.000001 * pow(1 - {E2} * pow(sin(radians(lat)), 2), 1.5) / {A} / (1 - {E2}))"
PATCHES = f"""select survey_id, lon, lat, {HALF_X} as hx, {HALF_Y} as hy
    from (select survey_id, min(lon) as lon, min(lat) as lat from records group by survey_id) s"""


def _surveys(path):
    """One row per survey, and its labels as a sparse matrix with a vocabulary."""
    import pandas as pd
    from scipy import sparse

    records = pd.read_csv(path, engine="pyarrow") if path.endswith(".csv") else pd.read_parquet(path)
    table = records.drop_duplicates("survey_id").sort_values("survey_id").drop(columns="species").reset_index(drop=True)
    columns, vocabulary = pd.factorize(records["species"], sort=True)
    rows = np.searchsorted(table["survey_id"], records["survey_id"])
    return (table, sparse.csr_array((np.ones(len(rows), bool), (rows, columns))).astype(float), vocabulary.to_numpy())


def _write(table, output, matrix=None, vocabulary=None, values=None):
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pa.Table.from_pandas(table, preserve_index=False)
    if matrix is not None:
        matrix.sort_indices()
        for name, items in {"species": vocabulary[matrix.indices], values: matrix.data}.items():
            table = table.append_column(name, pa.LargeListArray.from_arrays(matrix.indptr, items))
    pq.write_table(table, output)


def strtree(strategy, records, output):
    import shapely

    table, labels, vocabulary = _surveys(records)
    lon, lat = table["lon"].to_numpy(), table["lat"].to_numpy()
    w = 1 - E2 * np.sin(np.radians(lat)) ** 2
    half_x = np.degrees(320.000001 * w**0.5 / A / np.cos(np.radians(lat)))
    half_y = np.degrees(320.000001 * w**1.5 / A / (1 - E2))
    tree = shapely.STRtree(shapely.points(lon, lat))
    reserved = (labels @ (labels.sum(axis=0) < 100) > 0) & (strategy == "balanced")
    keys, ends = vocabulary[labels.indices].tolist(), labels.indptr.tolist()
    own = [keys[a:b] for a, b in itertools.pairwise(ends)]
    absorbed, rows, unions, merged = np.zeros(len(table), bool), [], [], []
    for row in range(len(table)):
        if reserved[row] or not absorbed[row]:
            x, y = lon[row], lat[row]
            inside = tree.query(shapely.box(x - half_x[row], y - half_y[row], x + half_x[row], y + half_y[row]))
            absorbed[inside] = True
            rows.append(row)
            unions.append(sorted(set().union(*[own[member] for member in inside.tolist()])))
            merged.append(len(inside))
    _write(table.iloc[rows].assign(species=unions, n_merged=merged), output)


def duckdb(records, output):
    """`loose`, as a join on grid cells of a patch's half width."""
    import duckdb

    duckdb.sql(f"""
        create view records as from '{records}';
        create table patches as {PATCHES};
        create table size as select max(hx) as w, max(hy) as h from patches;
        copy (
            with cells as (
                select survey_id, lon, lat, list(species) as species, floor(lon / w) as x, floor(lat / h) as y
                from records, size group by all
            ), probes as (
                select patches.*, floor(lon / w) + dx as x, floor(lat / h) + dy as y
                from patches, size, range(-1, 2) a(dx), range(-1, 2) b(dy)
            )
            select p.survey_id, p.lon, p.lat, list_sort(list_distinct(flatten(list(c.species)))) as species,
                count(*) as n_merged
            from probes p join cells c using (x, y)
            where abs(c.lon - p.lon) <= hx and abs(c.lat - p.lat) <= hy
            group by all order by 1
        ) to '{output}'""")


def sedonadb(records, output):
    """`loose`, as a spatial join."""
    import sedonadb

    engine = sedonadb.connect()
    engine.read_parquet(records).to_view("records")
    engine.sql(f"""
        with boxes as (
            select *, ST_Envelope(ST_MakeLine(ST_Point(lon - hx, lat - hy), ST_Point(lon + hx, lat + hy))) as box
            from ({PATCHES}) p
        ), points as (
            select ST_Point(min(lon), min(lat)) as point, array_agg(species) as species from records group by survey_id
        )
        select b.survey_id, b.lon, b.lat, array_sort(array_distinct(flatten(array_agg(p.species)))) as species,
            count(*) as n_merged
        from boxes b join points p on ST_Intersects(b.box, p.point)
        group by b.survey_id, b.lon, b.lat order by 1""").to_parquet(output)


def _cartesian(table):
    lam, phi = np.radians(table["lon"].to_numpy()), np.radians(table["lat"].to_numpy())
    normal = A / np.sqrt(1 - E2 * np.sin(phi) ** 2)
    return np.c_[
        normal * np.cos(phi) * np.cos(lam), normal * np.cos(phi) * np.sin(lam), normal * (1 - E2) * np.sin(phi)
    ]


def _nearest(index, sites, surveys, k):
    if index == "kdtree":
        from scipy.spatial import KDTree

        return KDTree(_cartesian(surveys)).query(_cartesian(sites), k, workers=-1)[1].reshape(-1, k)
    from sklearn.neighbors import NearestNeighbors

    tree = NearestNeighbors(n_neighbors=k, algorithm="ball_tree", metric="haversine", n_jobs=-1)
    tree.fit(np.radians(surveys[["lat", "lon"]].to_numpy()))
    return tree.kneighbors(np.radians(sites[["lat", "lon"]].to_numpy()), return_distance=False)


def partition(index, sites, pa, output):
    import pandas as pd
    from pyproj import Geod

    sites, pa = (
        pd.read_parquet(sites),
        pd.read_parquet(pa, columns=["survey_id", "lon", "lat"]).drop_duplicates("survey_id"),
    )
    nearest = pa.iloc[_nearest(index, sites, pa, 1)[:, 0]]
    km = (
        Geod(ellps="WGS84").inv(*(table[name].to_numpy() for table in (sites, nearest) for name in ("lon", "lat")))[2]
        / 1000
    )
    _write(
        sites.assign(
            nearest_id=nearest["survey_id"].to_numpy(), distance_km=km, partition=np.where(km <= 10, "near", "far")
        ),
        output,
    )


def vote(index, sites, pa, output):
    import pandas as pd
    from scipy import sparse

    sites, (pa, labels, vocabulary), parts = pd.read_parquet(sites), _surveys(pa), []
    for rows in np.array_split(_nearest(index, sites, pa, 5), len(sites) // 200_000 + 1):
        votes = (
            sparse.csr_array((np.ones(rows.size), rows.ravel(), np.arange(len(rows) + 1) * 5), (len(rows), len(pa)))
            @ labels
        )
        votes.data = np.where(votes.data > 4, votes.data / 5, 0)
        votes.eliminate_zeros()
        parts.append(votes)
    _write(sites, output, sparse.vstack(parts, format="csr"), vocabulary, "share")


def neighbors(pa, output):
    """A kd-tree's pairs and one sparse product. Chords are bent to arcs on a sphere, which is within 0.1 mm."""
    from scipy import sparse
    from scipy.spatial import KDTree

    table, labels, vocabulary = _surveys(pa)
    tree = KDTree(_cartesian(table))
    pairs = tree.sparse_distance_matrix(tree, 2 * A * np.sin(5000 / A), output_type="ndarray")
    pairs = pairs[pairs["i"] != pairs["j"]]
    weight = 1 / (2 * A * np.arcsin(pairs["v"] / (2 * A)) / 1000 + 5)
    weight /= np.bincount(pairs["i"], weight)[pairs["i"]]
    _write(
        table,
        output,
        sparse.csr_array((weight, (pairs["i"], pairs["j"])), (len(table),) * 2) @ labels,
        vocabulary,
        "weight",
    )


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
