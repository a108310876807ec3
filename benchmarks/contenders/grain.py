"""Grain has no image ops of its own, so it gets torchvision's, on its pool of threads."""

import grain
import work

from contenders import pool, torchvision


def photos(row: work.Row, files: work.Files) -> work.Steps:
    transform, paths = torchvision.geometry(row), grain.MapDataset.source(files.paths(row))
    paths = (paths.shuffle(seed=0) if row.training else paths).repeat()
    images = paths.map(lambda path: transform(torchvision.decode(path)))
    batches = images.batch(row.batch, batch_fn=lambda batch: pool.stacked(batch, row.uint8))
    options = grain.ReadOptions(num_threads=pool.CORES, prefetch_buffer_size=2 * pool.CORES)
    return ((row.batch, batch) for batch in batches.to_iter_dataset(options))
