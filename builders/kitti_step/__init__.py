"""The TFDS dataset kitti_step."""
