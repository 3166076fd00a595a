"""What `evfi bench` measures, each path beside its best peer."""
