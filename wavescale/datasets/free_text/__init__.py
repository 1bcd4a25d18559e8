"""Free text as features: hashed words and character n-grams, or a model's embeddings."""
