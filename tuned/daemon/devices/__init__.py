"""What is known of a device without opening it, and one probe for each vendor.

Every difference between the CPU and a GPU that the daemon acts on is here: in a DevicePolicy, or in
how a Hardware is read. It may use the store's types, and nothing above it.
"""
