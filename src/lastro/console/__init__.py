"""The back office: pages rendered on the server, which act through the API's own handlers."""
