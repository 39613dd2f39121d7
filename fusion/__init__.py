"""From a run's exported features to its classifier and scores. No network is loaded here."""
