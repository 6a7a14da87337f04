"""Heavy work as plain functions of a store and a shard, the same here and on a VM."""
