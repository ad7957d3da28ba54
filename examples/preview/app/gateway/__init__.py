"""The public face of Bleater."""
