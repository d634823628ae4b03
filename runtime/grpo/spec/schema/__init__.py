"""What is generated from the spec: the CRD with its rules, the JSON Schema, and the field reference."""
