"""What an op is, roles, seeds, specs, and the plan that fuses ops and splits off the batch."""
