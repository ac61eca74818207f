"""This machine, read without torch: its cores, memory and limits, and where our files go.

Every process may import it. It starts no process and opens no socket.
"""
