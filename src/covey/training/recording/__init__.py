"""Record a training step as ATen operations, for `native` or `stacked` to replay."""
