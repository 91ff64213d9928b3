"""The suite that every rule must pass: it is right on each case, or declines it."""
