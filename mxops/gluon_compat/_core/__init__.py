"""What every other layer needs: dtypes, modes, contexts, errors and scopes."""
