def skip_padding(graph):
    return None
