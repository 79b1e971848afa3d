//! Making a volume. An empty tree takes no pages, so this takes the same time at any size.

use std::sync::Arc;

use crate::crypto::keys::{RegionKey, VolumeKey};
use crate::engine::{Engine, Start};
use crate::format::commit::Head;
use crate::format::header::{FilledSlot, Header, KEY_SLOTS, KeyedHeader};
use crate::format::history::History;
use crate::format::layout::{HEADER_BLOCKS, ROOT_BLOCKS};
use crate::format::root::{RegionRoot, Root, StoreExtent};
use crate::format::settings::{Pins, ReadRule};
use crate::sealing::requested_crypt;
use crate::store::page_cache::PageCache;
use crate::store::view::View;
use crate::store::{Store, copies};
use crate::units::{CryptId, RegionId, StoreId};
use crate::{Access, BlockDevice, Format, Host, KeySlot, Result, SlotKey};

pub(crate) fn create(
    device: Arc<dyn BlockDevice>,
    host: Arc<dyn Host>,
    format: &Format,
    slot: &KeySlot,
    slot_key: &SlotKey,
    access: &Access,
) -> Result<Engine> {
    let geometry = format.geometry()?;
    let crypt = requested_crypt(&*host, &format.crypt, geometry.extra_room_bytes())?;
    let metadata_crypt = requested_crypt(&*host, &format.metadata_crypt, 0)?;
    let key = VolumeKey::random(&*host)?;

    let mut header = Header {
        stamp: Head::default().next(&*host)?,
        based_on: Head::default(),
        volume_id: [0; 16],
        size_bytes: format.size_bytes,
        geometry,
        metadata_crypt: format.metadata_crypt.clone(),
        slots: [const { None }; KEY_SLOTS],
        old_key: None,
    };
    host.fill_random(&mut header.volume_id)?;
    header.slots[0] = Some(FilledSlot::new(&*host, &*metadata_crypt, (slot, slot_key), &key)?);

    let extent = StoreExtent {
        start_block: geometry.fixed_blocks(),
        blocks: geometry.region_blocks(format.size_bytes),
    };
    let region = RegionRoot::new(
        &geometry,
        StoreId::default(),
        CryptId(0),
        RegionKey::random(&*host)?,
        vec![extent],
    );
    let store = Arc::new(Store::new(device));
    let head = Head::default().next(&*host)?;
    let view = View {
        root: Root {
            stamp: Head::default().next(&*host)?,
            marks: [header.stamp.digest; 3],
            header: header.stamp,
            generation: 0,
            head,
            history: History::starting_at(head),
            size_bytes: format.size_bytes,
            span_bytes: format.size_bytes,
            rekeyed_header_version: 0,
            crypt_names: vec![format.crypt.clone()],
            primary: RegionId::ALL[0],
            regions: [Some(region), None],
            counter: None,
            counter_heads: Vec::new(),
            addresses: Default::default(),
            pins: Pins::default(),
            read_rule: ReadRule::default(),
            sweep: None,
            pairing: Default::default(),
            replaced_tops: Default::default(),
            closed_at_version: 0,
            preallocated: format.preallocate,
        },
        geometry,
        key: Arc::new(key),
        metadata_crypt,
        crypts: vec![Some(crypt)],
        stores: [Some(Arc::clone(&store)), None],
        cache: Arc::new(PageCache::new(access.cache_bytes)),
    };

    let header = KeyedHeader { header, key: Arc::clone(&view.key), old_key: None };
    store.grow_to(view.primary().root.end_block())?;
    store.reserve(0, geometry.fixed_blocks())?;
    view.primary().reserve_fixed()?;
    // The header comes last: until it is there, the store is not a volume.
    copies::write_in_turn(&store, ROOT_BLOCKS, &copies::seal_root(&*host, &view)?)?;
    copies::write_in_turn(&store, HEADER_BLOCKS, &header.block_for(StoreId::default()))?;

    let start = Start::at(&view.root);
    Engine::new(host, header, view, start, access.read_only)
}
