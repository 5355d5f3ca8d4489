"""Measures loaders on HDF5, Zarr, AnnData and Parquet, beside their ceilings and their peers."""
