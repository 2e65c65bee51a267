"""PostgreSQL: the embedded server, migrations, the writer, the log and its checks."""
