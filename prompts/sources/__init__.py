"""Where items come from: files, the Hub, a query, bundled sets and generators."""
