"""Build, wrap, save and open timm models, and look inside them."""
