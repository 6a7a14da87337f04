load_from:
  - python_module: ctxq_assets.definitions
