/* The module's functions for images, and for files as rows. Those that read release the GIL. */
#include "binding.h"

#define FOLDER_CAPSULE "stloader._core.ImageFolder"

PyObject *open_each_file(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *source;
    stl_remote *remote;
    size_t count;
    if (!PyArg_ParseTuple(args, "OO&", &source, convert_remote, &remote))
        return NULL;
    const char **paths = texts_from_bytes(source, &count);
    if (!paths)
        return NULL;
    stl_error err;
    stl_array *array = NULL;
    const bool listed = PyTuple_Check(source);
    PyThreadState *thread = PyEval_SaveThread();
    int rc = listed ? stl_array_from_files(&array, paths, count, remote, &err)
                    : stl_array_from_matching_files(&array, paths[0], remote, &err);
    PyEval_RestoreThread(thread);
    PyMem_Free((void *)paths);
    return wrap_array(rc, array, Py_None, &err);
}

static void destroy_folder(PyObject *capsule)
{
    stl_image_folder_destroy(PyCapsule_GetPointer(capsule, FOLDER_CAPSULE));
}

PyObject *open_image_folder(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *root;
    PyObject *names;
    size_t count = 0;
    if (!PyArg_ParseTuple(args, "yO", &root, &names))
        return NULL;
    const char **classes = names == Py_None ? NULL : texts_from_bytes(names, &count);
    if (PyErr_Occurred())
        return NULL;
    stl_error err;
    stl_image_folder *folder = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    int rc = stl_image_folder_open(&folder, root, classes, count, &err);
    PyEval_RestoreThread(thread);
    PyMem_Free((void *)classes);
    PyObject *capsule =
        rc < 0 ? raise_error(&err) : PyCapsule_New(folder, FOLDER_CAPSULE, destroy_folder);
    if (!capsule)
        stl_image_folder_destroy(folder);
    return capsule;
}

static int convert_folder(PyObject *capsule, void *folder)
{
    return (*(void **)folder = PyCapsule_GetPointer(capsule, FOLDER_CAPSULE)) != NULL;
}

PyObject *image_folder_array(PyObject *Py_UNUSED(module), PyObject *args)
{
    stl_image_folder *folder;
    const char *name;
    if (!PyArg_ParseTuple(args, "O&s", convert_folder, &folder, &name))
        return NULL;
    stl_error err;
    stl_array *array = NULL;
    int rc = !strcmp(name, "data") ? stl_image_folder_data(&array, folder, &err)
                                   : stl_image_folder_labels(&array, folder, &err);
    return wrap_array(rc, array, Py_None, &err);
}

PyObject *image_folder_texts(PyObject *Py_UNUSED(module), PyObject *args)
{
    stl_image_folder *folder;
    const char *name, *text;
    if (!PyArg_ParseTuple(args, "O&s", convert_folder, &folder, &name))
        return NULL;
    const char *(*text_at)(const stl_image_folder *, size_t) =
        !strcmp(name, "classes") ? stl_image_folder_class
        : !strcmp(name, "paths") ? stl_image_folder_path
                                 : stl_image_folder_warning;
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && (text = text_at(folder, i)); i++) {
        PyObject *entry = PyUnicode_DecodeFSDefault(text);
        if (!entry || PyList_Append(list, entry) < 0)
            Py_CLEAR(list);
        Py_XDECREF(entry);
    }
    return list;
}

PyObject *decode_image(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *array;
    stl_decode_options options = {.size = sizeof options};
    if (!PyArg_ParseTuple(args, "O!IIIKK", array_type, &array, &options.gray,
                          &options.apply_exif_orientation, &options.bad_images_are_zeros,
                          &options.decoder, &options.indices))
        return NULL;
    stl_error err;
    stl_array *view = NULL;
    int rc = stl_array_decode_image(&view, array_of(array), &options, &err);
    return wrap_view(array, rc, view, &err);
}

PyObject *settle_image_size(PyObject *Py_UNUSED(module), PyObject *args)
{
    return make_view_without_gil(args, stl_array_settle_image_size);
}

PyObject *add_image_step(PyObject *Py_UNUSED(module), PyObject *args)
{
    static const struct {
        const char *name;
        int (*add)(stl_array **, const stl_array *, const stl_image_options *, stl_error *);
    } steps[] = {{"resize", stl_array_resize},
                 {"center_crop", stl_array_center_crop},
                 {"random_crop", stl_array_random_crop},
                 {"random_resized_crop", stl_array_random_resized_crop},
                 {"random_flip", stl_array_random_flip}};
    PyObject *array;
    const char *name;
    stl_image_options options = {.size = sizeof options};
    uint64_t *padding = options.padding;
    if (!PyArg_ParseTuple(args, "O!s(KK)I(KKKK)(dd)(dd)dK", array_type, &array, &name,
                          &options.height, &options.width, &options.nearest, &padding[0],
                          &padding[1], &padding[2], &padding[3], &options.scale[0],
                          &options.scale[1], &options.ratio[0], &options.ratio[1],
                          &options.probability, &options.draw))
        return NULL;
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++)
        if (!strcmp(name, steps[i].name)) {
            stl_error err;
            stl_array *view = NULL;
            int rc = steps[i].add(&view, array_of(array), &options, &err);
            return wrap_view(array, rc, view, &err);
        }
    return PyErr_Format(PyExc_ValueError, "there is no step %s", name);
}
