"""TabM, as an encoder of a table's row into one token per ensemble member."""

from rtdl_num_embeddings import PeriodicEmbeddings
from tabm import TabM

from tighnari_model.config import Table


def table_encoder(columns: int, config: Table) -> TabM:
    """(batch, columns) -> (batch, members, width)"""
    embeddings = None
    if config.embedding:
        embeddings = PeriodicEmbeddings(
            columns, config.embedding, n_frequencies=16, frequency_init_scale=0.06, lite=False
        )
    return TabM.make(
        n_num_features=columns,
        d_out=None,
        num_embeddings=embeddings,
        k=config.members,
        d_block=config.width,
        n_blocks=config.blocks,
        dropout=config.dropout,
    )
