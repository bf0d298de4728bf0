"""`heads`: small models trained on cached features, and their honest evaluation."""
