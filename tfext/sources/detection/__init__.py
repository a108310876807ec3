"""Images with objects, in the formats of labelling tools. All share one table and one base."""
