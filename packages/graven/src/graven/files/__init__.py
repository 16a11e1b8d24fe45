"""The files that users bring or get: models, arrays, parameters, reports and dumps."""
