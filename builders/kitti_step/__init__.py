"""The TFDS dataset `kitti_step`: its builder, and the metadata files that TFDS reads."""
