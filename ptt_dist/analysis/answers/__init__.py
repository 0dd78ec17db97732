"""What a trained model says about rows, mutations and pairs of sites."""
