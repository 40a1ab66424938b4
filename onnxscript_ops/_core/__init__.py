"""What a lowering is written against, and what both exporters' adapters share."""
