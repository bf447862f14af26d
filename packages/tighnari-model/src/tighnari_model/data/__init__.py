"""The store, a model's schema, and its inputs as features and batches."""
