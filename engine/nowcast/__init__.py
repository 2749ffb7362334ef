"""Nowcasting: what rows that are not yet due already say. See docs/young-rows.md."""
