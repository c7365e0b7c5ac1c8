"""The built-in model families and their presets. `nn.dernet`, `nn.dyfrdet` and `nn.d2fm` cite the papers."""
