"""Camera-trap surveys: from card dumps to events, proposed animals and the review queue."""
