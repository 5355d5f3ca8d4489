/* What table.c and table_training.c share. */
#ifndef PYTHON_TABLE_H
#define PYTHON_TABLE_H

#include "binding.h"

struct table_object {
    PyObject ob_base;
    stl_table *table;
    stl_table_info info;
};

static inline struct table_object *table_of(PyObject *self)
{
    return (struct table_object *)self;
}

/* Methods of _core.Table. Each takes a list of lookups first, and a stream last. */
PyObject *table_lookup(PyObject *self, PyObject *args);
PyObject *table_update(PyObject *self, PyObject *args);
PyObject *table_prefetch(PyObject *self, PyObject *args);

#endif
