"""Who plays whom: fixed mappings, pools and self-play. No torch."""
