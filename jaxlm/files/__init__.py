"""File formats, which know no model class."""
