"""The compiled functions that a block's programs are made of. `calling` runs them."""
