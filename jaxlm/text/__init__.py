"""From files and token lists to word ids."""
