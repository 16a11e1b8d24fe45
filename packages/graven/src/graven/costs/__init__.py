"""What a compiled model costs: time, instructions, RAM and flash."""
