"""The options that make a model integer or change its ends, and the samples that they take."""
