/* A doubly linked list of structs whose first member is a struct stl_link. */
#ifndef STL_CHUNKS_LIST_H
#define STL_CHUNKS_LIST_H

#include <stddef.h>

struct stl_link {
    struct stl_link *previous;
    struct stl_link *next;
};

/* A zeroed struct is empty. */
struct stl_list {
    struct stl_link *first;
    struct stl_link *last;
};

static inline void stl_list_append(struct stl_list *list, struct stl_link *link)
{
    *link = (struct stl_link){list->last, NULL};
    *(list->last ? &list->last->next : &list->first) = link;
    list->last = link;
}

static inline void stl_list_remove(struct stl_list *list, struct stl_link *link)
{
    *(list->first == link ? &list->first : &link->previous->next) = link->next;
    *(link->next ? &link->next->previous : &list->last) = link->previous;
}

/* Removes and returns the first member, or returns NULL. */
static inline void *stl_list_take(struct stl_list *list)
{
    struct stl_link *first = list->first;
    if (first)
        stl_list_remove(list, first);
    return first;
}

#endif
