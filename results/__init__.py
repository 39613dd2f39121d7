"""How good a run is: the scores, and the text and the report that tell them."""
