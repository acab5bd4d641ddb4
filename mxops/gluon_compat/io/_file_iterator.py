"""The base of the iterators that MXNet had in C++."""

from mxops.gluon_compat.io.io import DataBatch, DataIter


class MXDataIter(DataIter):
    """Reads files. Its `getdata` and `getlabel` give one array each, not a list."""

    def next(self) -> DataBatch:
        if not self.iter_next():
            raise StopIteration
        return DataBatch([self.getdata()], [self.getlabel()], self.getpad(), self.getindex())
