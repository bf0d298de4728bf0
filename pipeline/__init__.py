"""`pipe`: decoding, time sampling, extractors and the runner that fills the cache."""
