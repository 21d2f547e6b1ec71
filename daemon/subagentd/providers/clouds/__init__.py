"""Azure, Bedrock and Vertex: other addresses and logins for the same wire APIs."""
