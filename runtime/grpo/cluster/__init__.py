"""What a user does to a cluster from outside it: render, submit and download."""
