"""What every part needs: errors, settings, files and the store. It knows nothing of handoffs."""
