"""What the presets, the objectives and the ways of adapting a model are worth, on public text."""
