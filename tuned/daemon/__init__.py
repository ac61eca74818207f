"""The daemon. It never imports torch or opens a device, so no kernel can stall or kill it."""
