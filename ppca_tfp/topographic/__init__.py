"""Maps of a table: GTM, principal surfaces, self-organising maps, and clusters of their nodes."""
