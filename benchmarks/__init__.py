"""lmnb beside its peers. `make bench` runs every comparison; `make bench ARGS=--help` lists them."""
