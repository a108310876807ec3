"""A module for each contender, with a function for each kind of row that it takes part in."""
