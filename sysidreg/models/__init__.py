"""What all models share: the base classes, responses, the report and the model file."""
