"""Ladders, reservoirs, thermalisation and estimators of log Z."""
